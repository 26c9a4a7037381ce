"""What the whole simulator shares: settings, TOML documents, random streams and safe output."""
