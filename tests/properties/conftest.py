"""Property tests draw the same examples every time, and keep no files."""

import hypothesis

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")
