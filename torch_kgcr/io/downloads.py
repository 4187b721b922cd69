"""Downloads with a checksum."""

from pathlib import Path

from torch_kgcr.errors import InputError


def fetch(url: str, path: Path, checksum: str | None) -> Path:
    """Downloads a file to ``path``, whole or not at all. A file that is there already is checked, never replaced."""
    import pooch

    if path.exists():
        algorithm, _, expected = (checksum or "").partition(":")
        if checksum is not None and pooch.file_hash(str(path), algorithm) != expected:
            raise InputError(f"{path} does not have the expected checksum, {checksum}; move it away to download anew")
        return path
    logger = pooch.get_logger()
    disabled, logger.disabled = logger.disabled, True
    try:
        return Path(pooch.retrieve(url, checksum, path.name, path.parent))
    except ValueError as error:
        raise InputError(f"the download from {url} does not have the expected checksum, {checksum}") from error
    except OSError as error:
        raise InputError(f"cannot download {url} ({error}); put {path.name} in {path.parent} by hand") from error
    finally:
        logger.disabled = disabled
