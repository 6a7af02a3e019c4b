"""The web application: `tallymark ui` for one user, and `tallymark serve` for a team."""
