"""Checks the manifests in the files that the arguments name, and prints what is wrong with each."""

import sys
from pathlib import Path

import kubernetes_validate
import yaml
from cloudcoil.models.prometheus_operator.v1 import PodMonitor

# The oldest that docs/kubernetes.md names, and the newest that the package has.
VERSIONS = ["1.25", "1.37"]

for path in map(Path, sys.argv[1:]):
    try:
        for manifest in yaml.safe_load_all(path.read_text()):
            if manifest["kind"] == "PodMonitor":
                PodMonitor.model_validate(manifest, extra="forbid", by_name=False, by_alias=True)
                continue
            for version in VERSIONS:
                kubernetes_validate.validate(manifest, version, strict=True)
    except (kubernetes_validate.ValidationError, ValueError) as error:
        print(f"{path.name} is invalid:", " ".join(getattr(error, "message", str(error)).split()))
    else:
        print(f"{path.name} is valid")
