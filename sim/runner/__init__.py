"""Running a study: blocks of users, workers, resuming, statistics and the results folder."""
