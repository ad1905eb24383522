"""Several finished runs traded as one. A mix is a venue, so it is recorded, reproduced and deployed as any run is."""
