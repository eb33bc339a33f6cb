"""Words, topics and classifiers as one fitted object, and its checkpoint."""
