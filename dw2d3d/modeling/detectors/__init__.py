"""One module and one `DetectorSpec` for each 3D detector."""
