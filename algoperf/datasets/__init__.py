"""Where each data set comes from, its raw formats, and how it is prepared."""
