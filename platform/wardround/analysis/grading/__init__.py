"""Around graders: rankings, agreement, informative pairs, and the page that they grade on."""
