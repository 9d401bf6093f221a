"""Files of models on Hugging Face, for the examples."""

from pathlib import Path

import httpx2
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

FAILURES = OSError, httpx2.HTTPError


def fetch(model, name):
    """From the local cache if it is there."""
    try:
        return Path(hf_hub_download(model, name, local_files_only=True))
    except FileNotFoundError:
        get_hf_file_metadata(hf_hub_url(model, name), timeout=5)  # a download retries for long
        return Path(hf_hub_download(model, name))
