"""Types whose rows a graph finds for itself: the matches of a pattern, and chordless cycles."""
