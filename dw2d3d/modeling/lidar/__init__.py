"""The config of the bird's-eye detectors: their keys, and how those follow from scans."""
