"""The config keys of the bird's-eye detectors, and how they are derived from scans."""
