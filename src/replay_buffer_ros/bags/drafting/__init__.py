"""Survey a bag, and guess a config from it. Guesses are shown, and the user has the last word."""
