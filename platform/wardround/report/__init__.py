"""Makes the HTML of pages that need no script, font or network."""
