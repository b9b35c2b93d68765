"""Taking changes back, turn by turn, around whatever the user has done since."""
