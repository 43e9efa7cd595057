"""Finding out, from how a network behaves, what it reads, what it gives and where its layers are."""
