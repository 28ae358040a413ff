"""Running the harness on another torch: a release that we install, or somebody's interpreter."""
