"""The pages. Each gathers what its template shows."""
