"""The figures of the report. Each has one panel per data set and backbone pair."""
