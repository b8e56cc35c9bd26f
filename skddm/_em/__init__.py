"""A mixture's first responsibilities, its rounds of EM and its temperature."""
