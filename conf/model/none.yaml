# No topics: classifiers take weighted word counts.
{}
