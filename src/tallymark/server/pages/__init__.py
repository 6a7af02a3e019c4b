"""The pages. Each gathers what its template shows, and `app.routes` finds their handlers."""
