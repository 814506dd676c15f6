"""The `AWS_*` variables on which obstore and AWS's own tools disagree."""

from collections.abc import Mapping

from item2vec.index.core.errors import StoreError

ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")  # in order of precedence
# obstore reads no profile or file, and would use the machine's role instead. Explicit keys override these anyway.
PROFILE_VARIABLES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")


def get_endpoint(environment: Mapping[str, str]) -> str | None:
    """Return the configured S3 endpoint. Older obstore releases ignore `AWS_ENDPOINT_URL_S3`."""
    return next((environment[name] for name in ENDPOINT_VARIABLES if environment.get(name)), None)


def check_environment(environment: Mapping[str, str]) -> None:
    """Raise `StoreError` for a variable that obstore would ignore, and so use another account or server."""
    _check_profile(environment)
    _check_endpoint(environment)


def _check_profile(environment: Mapping[str, str]) -> None:
    if environment.get("AWS_ACCESS_KEY_ID"):
        return
    for name in PROFILE_VARIABLES:
        if environment.get(name):
            raise StoreError(
                f"{name} is set, but AWS profiles and their files are not supported. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY (`aws configure export-credentials --format env` prints them), with the "
                f"profile's AWS_REGION and AWS_ENDPOINT_URL. To use the machine's role instead, unset {name}."
            )


def _check_endpoint(environment: Mapping[str, str]) -> None:
    if get_endpoint(environment):
        if _is_enabled(environment, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
            raise StoreError(
                "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS is not supported. Unset it, or the AWS_ENDPOINT* variables."
            )
    elif _is_enabled(environment, "AWS_USE_FIPS_ENDPOINT"):
        raise StoreError("AWS_USE_FIPS_ENDPOINT is not supported. Set AWS_ENDPOINT_URL to the FIPS endpoint.")
    elif environment.get("AWS_S3_ENDPOINT"):
        raise StoreError("AWS_S3_ENDPOINT is not supported. Set AWS_ENDPOINT_URL to the server's URL.")


def _is_enabled(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").lower() == "true"
