"""Era studies: a signal fitted on Train, tuned on Valid and graded once on Test, across a universe."""
