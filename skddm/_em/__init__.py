"""A mixture's first responsibilities, and the rounds of EM that follow."""
