"""What all downloads share: pacing and retries, HTTP paging, and files that only ever grow."""
