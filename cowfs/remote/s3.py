"""A bucket on any S3-compatible service. It needs to list, get and put, and never deletes."""

import base64
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from cowfs.errors import CowfsError, UsageError
from cowfs.remote.bucket import missing, taken

_CONFIG = Config(
    connect_timeout=10,
    read_timeout=60,
    retries={"mode": "standard"},
    # Many compatible services refuse the newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


class S3Bucket:
    def __init__(self, url: str, endpoint: str | None) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self._put_condition = {"IfNoneMatch": "*"}
        if not self._bucket:
            raise UsageError("the URL names no bucket; give s3://BUCKET or s3://BUCKET/PREFIX")
        # With no credentials, boto3 would ask a metadata address that the user never named.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        try:
            self._client: Any = boto3.Session().client("s3", endpoint_url=endpoint, config=_CONFIG)
        except (ValueError, exceptions.BotoCoreError) as error:
            raise UsageError(f"cannot set up S3: {error}; check --endpoint and the AWS settings") from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except exceptions.NoCredentialsError:
            raise CowfsError(
                f"there are no credentials for {self.url}; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
            ) from None
        except exceptions.ParamValidationError:
            raise UsageError(f"'{self._bucket}' cannot be a bucket's name; check the URL") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            cause = "its certificate is not trusted" if isinstance(error, exceptions.SSLError) else "it does not answer"
            raise CowfsError(
                f"cannot reach {self._client.meta.endpoint_url}: {cause}; check --endpoint and the network"
            ) from None
        except exceptions.BotoCoreError as error:
            raise CowfsError(f"cannot use {self.url}: {error}; try again") from None
        except exceptions.ClientError as error:
            if _code(error) == "NoSuchBucket":
                raise CowfsError(f"there is no bucket '{self._bucket}'; create it, or check the URL") from None
            raise CowfsError(
                f"{self.url} refused {error.operation_name} ({_code(error)}); check the credentials and their policy"
            ) from None

    def _list(self, prefix: str, part: str) -> list[dict[str, Any]]:
        with self._explained():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, Delimiter="/"
            )
            return [entry for page in pages for entry in page.get(part, ())]

    def folders(self) -> list[str]:
        entries = self._list(self._prefix, "CommonPrefixes")
        return sorted(entry["Prefix"].removeprefix(self._prefix).rstrip("/") for entry in entries)

    def objects(self, folder: str) -> dict[str, int]:
        prefix = f"{self._prefix}{folder}/"
        return {entry["Key"].removeprefix(prefix): entry["Size"] for entry in self._list(prefix, "Contents")}

    def get(self, folder: str, name: str, length: int | None = None) -> bytes:
        part = {"Range": f"bytes=0-{length - 1}"} if length else {}
        with self._explained():
            try:
                answer = self._client.get_object(Bucket=self._bucket, Key=f"{self._prefix}{folder}/{name}", **part)
            except exceptions.ClientError as error:
                if _code(error) == "NoSuchKey":
                    raise missing(self.url, folder, name) from None
                if _code(error) == "InvalidRange":
                    return b""
                raise
            data: bytes = answer["Body"].read()
        return data

    def put(self, folder: str, name: str, data: bytes) -> None:
        # A bucket with Object Lock takes nothing without a checksum.
        checksum = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        key = f"{self._prefix}{folder}/{name}"
        with self._explained():
            try:
                self._client.put_object(
                    Bucket=self._bucket, Key=key, Body=data, ContentMD5=checksum, **self._put_condition
                )
            except exceptions.ClientError as error:
                if _code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                    raise taken(self.url, folder, name) from None
                if _code(error) != "NotImplemented" or not self._put_condition:
                    raise
                self._put_condition = {}
                self.put(folder, name, data)
