"""fastMRI's single-coil scans of knees. The prepared set holds the published HDF5 files."""
