"""Opening an S3 bucket with AWS's usual settings, or saying within seconds what is wrong with them."""

import re
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from viac_ray.errors import StorageError, one_line

FIRST_CONTACT_SECONDS = 8
OUTAGE_SECONDS = 120  # A bucket that has answered once is retried for this long.
_FIXES = {
    "NoSuchBucket": "there is no such bucket. Create the bucket, or correct --storage",
    "InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken": (
        "the credentials are wrong or have expired. Check AWS_PROFILE or AWS_ACCESS_KEY_ID and its secret"
    ),
    "AccessDenied": "these credentials may not list it. Allow list, read, write and delete",
    "redirect|AuthorizationHeaderMalformed": "it is in another region. Set AWS_DEFAULT_REGION",
    "error sending request": "the server does not answer. Check the network, and any AWS_ENDPOINT_URL",
}


def open_bucket(root: str, path: str) -> S3Store:
    """`path` is one that the credentials must be allowed to list."""
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        # Temporary credentials may have as little as ten minutes left when boto3 hands them over.
        credentials = Boto3CredentialProvider(ttl=timedelta(minutes=9))
        credentials()
    except (ValueError, BotoCoreError, ClientError) as error:
        cause = "" if isinstance(error, ValueError) else f" ({one_line(error)})"
        raise StorageError(
            f"No AWS credentials for {root}{cause}. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
        ) from None

    def store(seconds: int, retries: int) -> S3Store:
        return S3Store.from_url(
            root,
            credential_provider=credentials,
            client_options={"allow_http": True},  # Only an AWS_ENDPOINT_URL that says http:// uses it.
            retry_config={"max_retries": retries, "retry_timeout": timedelta(seconds=seconds)},
        )

    try:
        store(FIRST_CONTACT_SECONDS, 10).list_with_delimiter(f"{path}/.contact".lstrip("/"))
    except (BaseError, OSError) as error:
        fixes = (fix for sign, fix in _FIXES.items() if re.search(sign, str(error)))
        raise StorageError(f"Cannot use {root}: {next(fixes, one_line(error))}") from None
    return store(OUTAGE_SECONDS, 100)
