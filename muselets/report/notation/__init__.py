"""Staff notation: notes are laid out as a `Sheet`, written as MEI, and engraved by verovio."""
