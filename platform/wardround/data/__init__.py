"""The interface to a study's data, and the scenarios and ledgers that it returns."""
