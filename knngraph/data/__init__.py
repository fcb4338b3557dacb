"""Arrays and files of vectors, as the rest of the package sees them."""
