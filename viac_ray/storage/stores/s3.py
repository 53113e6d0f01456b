"""Files in an S3 bucket, which is reached with AWS's usual settings."""

import re
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from datetime import timedelta
from functools import cached_property
from itertools import chain
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError
from obstore.store import S3Store

from viac_ray.errors import StorageError, one_line
from viac_ray.storage.stores.store import Content, Store, T

PART_BYTES = 16 * 2**20  # A larger file is sent in parts of this size.
# Temporary credentials may have as little as ten minutes left when boto3 hands them over.
CREDENTIALS_LAST = timedelta(minutes=9)
# S3 also uses 400 and 409 for trouble that passes, such as RequestTimeout and ExpiredToken.
_FINAL = re.compile(r"status code: (?!400|408|409|429|5(?!01))|redirect|AuthorizationHeaderMalformed")
_FIXES = {
    "NoSuchBucket": "there is no such bucket. Create the bucket, or correct --storage",
    "InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken": (
        "the credentials are wrong or have expired. Check AWS_PROFILE or AWS_ACCESS_KEY_ID and its secret"
    ),
    "AccessDenied": "these credentials are refused. Allow list, read, write and delete",
    "RequestTimeTooSkewed": "this machine's clock is over 15 minutes wrong. Set it",
    "redirect|AuthorizationHeaderMalformed": "it is in another region. Set AWS_DEFAULT_REGION",
    "error sending request": "the server does not answer. Check the network, and any AWS_ENDPOINT_URL",
}


class Bucket(Store):
    def __init__(self, root: str) -> None:
        super().__init__()
        self._root, self._opening = root, threading.Lock()

    def may_pass(self, error: BaseException) -> bool:
        if isinstance(error, StorageError):  # A service that hands out credentials can be away too.
            return self.known_to_answer
        failed = isinstance(error, BaseError | OSError) and not _FINAL.search(str(error))
        return failed and not isinstance(error, FileNotFoundError | FileExistsError | InvalidPathError)

    def read(self, key: str, span: tuple[int, int] | None) -> bytes:
        options: Any = {"range": span} if span else {}
        try:
            return self._ask(key, lambda client: client.get(key, options=options).bytes().to_bytes())
        except BaseError as error:
            if span and "status code: 416" in str(error):  # The file ends before the span begins.
                return b""
            raise

    def written_at(self, key: str) -> float:
        return self._ask(key, lambda client: client.head(key))["last_modified"].timestamp()

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        """The names of a folder's files, and of its folders."""
        found = self._ask(key, lambda client: client.list_with_delimiter(key or None))
        files = [each["path"].rpartition("/")[2] for each in found["objects"]]
        return files, [prefix.rstrip("/").rpartition("/")[2] for prefix in found["common_prefixes"]]

    def write(self, key: str, content: Content, *, overwrite: bool, flush: bool) -> None:
        """There is nothing to `flush`, since S3 replies only once it has stored the file."""
        # Two writers may send equal bytes, so it takes a mark to tell whose put made the file.
        mark = {"put": secrets.token_hex(8)}

        def request(client: S3Store) -> None:
            data = _whole_if_small(iter(content())) if callable(content) else content
            try:
                client.put(
                    key,
                    data,
                    attributes=mark,
                    mode="overwrite" if overwrite else "create",
                    chunk_size=PART_BYTES,
                    max_concurrency=2,
                )
            except AlreadyExistsError as refusal:
                try:
                    found = client.get(key, options={"head": True}).attributes
                except FileNotFoundError:  # It was a 409: two puts met, and neither may have landed.
                    raise refusal from None
                if overwrite:
                    raise
                if found.get("put") != mark["put"]:  # Else an earlier try landed, and its reply was lost.
                    raise FileExistsError(key) from None

        self._ask(key, request)

    def delete(self, keys: list[str]) -> None:
        if keys:
            self._ask(keys[0], lambda client: client.delete(keys))

    def explain(self, error: Exception) -> str:
        return next((fix for sign, fix in _FIXES.items() if re.search(sign, str(error))), one_line(error))

    def _ask(self, key: str, request: Callable[[S3Store], T]) -> T:
        def send(reply: Future[T]) -> None:
            try:
                with self._opening:
                    client = self._client
                reply.set_result(request(client))
            except BaseException as error:  # It is raised again in the thread that waits.
                reply.set_exception(error)

        def try_once() -> T:
            # obstore cannot be interrupted, so a thread that can be left behind waits for the reply.
            threading.Thread(target=send, args=(reply := Future[T](),), daemon=True).start()
            while wait([reply], 0.2).not_done:
                if self.cannot_wait(key):
                    raise TimeoutError("error sending request")
            return reply.result()

        return self.patiently(key, try_once)

    @cached_property
    def _client(self) -> S3Store:
        import boto3
        import botocore.session
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.exceptions import BotoCoreError, ClientError
        from obstore.auth.boto3 import Boto3CredentialProvider

        try:
            aws = botocore.session.get_session()
            credentials = Boto3CredentialProvider(boto3.Session(botocore_session=aws), ttl=CREDENTIALS_LAST)
            credentials()
        except (ValueError, BotoCoreError, ClientError) as error:
            cause = "" if isinstance(error, ValueError) else f" ({one_line(error)})"
            raise StorageError(
                f"No AWS credentials for {self._root}{cause}. "
                "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
            ) from None
        endpoint = ConfiguredEndpointProvider(aws.full_config, aws.get_scoped_config(), "s3").provide()
        ignored = aws.get_config_variable("ignore_configured_endpoint_urls")
        return S3Store.from_url(
            self._root,
            config={"endpoint": endpoint} if endpoint and not ignored else {},
            credential_provider=credentials,
            # Only an endpoint that says http:// uses it. A slow download goes on while its bytes arrive.
            client_options={"allow_http": True, "read_timeout": "30s", "timeout": "30m"},
            # These few tries spare a large file from starting over when one of its parts fails.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=2)},
        )


def _whole_if_small(pieces: Iterator[bytes]) -> bytes | Iterator[bytes]:
    """obstore sends any iterator in parts, which takes three requests or more in place of one."""
    begun, size = [], 0
    for piece in pieces:
        begun.append(piece)
        if (size := size + len(piece)) > PART_BYTES:
            return chain(begun, pieces)
    return b"".join(begun)
