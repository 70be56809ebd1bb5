"""Times Bitfold beside its peers and scores them on the same data. See docs/benchmarks.md."""

import os

# These peers report their use over the network unless told otherwise before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["NNCF_CI"] = "1"
