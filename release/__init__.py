"""Makes the files of a release. `./dev release` runs it, and then the checks in tests/release."""
