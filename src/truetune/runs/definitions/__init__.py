"""A strategy's own definitions: its functions as source, and the values that they read.

They are captured from the live objects at tuning time, which gives the fingerprint of the user's code. A run
stores them, and later commands rebuild the strategy from them, so that no script is ever run again.
"""
