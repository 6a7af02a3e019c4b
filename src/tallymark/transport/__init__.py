"""The one way in which Tallymark makes an HTTP request."""
