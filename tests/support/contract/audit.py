"""Holds a bucket, as boto3 sees it, against the model."""

import contextlib
import re
from email.header import decode_header, make_header

from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from sts_sdk import Encryption, Retention
from tests.support.contract.inputs import HEADERS
from tests.support.contract.model import Fault, brief, same

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
ENCRYPTION = {Encryption.s3(): "AES256", Encryption.kms(): "aws:kms"}


class Audit:
    def __init__(self, witness, model, store):
        self.witness, self.model, self.store = witness, model, store
        model.has_versions_of_markers = store not in ("minio", "seaweedfs")  # where they are empty, so nothing is lost

    def may_hide(self, key):
        """An accepted limit: of the pair `x` and `x/y`, MinIO lists one."""
        return self.store == "minio" and any(key.startswith(f"{other}/") for other in self.model.history)

    def ordered(self, entries, key=None):
        """SeaweedFS lists versions by folder. rclone's pages come in an order of its own."""
        return sorted(entries, key=key) if self.store == ("seaweedfs" if key else "rclone") else entries

    def may_linger(self, entry):
        """MinIO lists a folder in which every key has a delete marker."""
        inside = [key for key in self.model.history if key.startswith(entry[0])]
        return self.store == "minio" and entry[1] and inside and not any(map(self.model.find, inside))

    def check(self, keys, version_ids=None):
        """Compare the whole listing, and what is stored under `keys`: the latest and `version_ids`, or else all."""
        try:
            self._check_versions() if self.model.versioning else self._check_keys()
            for key in keys:
                for index, version in enumerate(self.model.history.get(key, [])):
                    if version.body is not None and (not index or version_ids is None or version.id in version_ids):
                        self._check_object(key, version, {"VersionId": version.id} if index else {})
                if self.may_hide(key) and not self.model.find(key):
                    with contextlib.suppress(ClientError):
                        self.witness.head_object(Key=key)
                        raise Fault("stored keys", f"{brief(key)} is there")
        except (ClientError, ResponseParserError) as error:
            raise Fault("boto3 cannot read it", brief(error)) from None

    def check_no_uploads(self):
        with contextlib.suppress(ClientError):  # rclone fails to list an empty set
            same("unfinished uploads", self.witness.uploads(), [])

    def _key(self, entry):
        """Some stores list U+FFFD for what XML cannot hold. The SDK's own listings get no such help."""
        spellings = {NOT_IN_XML.sub("\ufffd", key): key for key in self.model.history}
        return spellings.get(entry["Key"], entry["Key"])

    def _check_keys(self):
        stored = sorted(self._key(entry) for entry in self.witness.list_objects_v2().get("Contents", []))
        listed = [key for key in stored if not (self.may_hide(key) and self.model.find(key))]
        same("stored keys", listed, [key for key in self.model.keys() if not self.may_hide(key)])

    def _versions(self, prefix=""):
        page, found = self.witness.list_object_versions(Prefix=prefix), {}
        for group in ("Versions", "DeleteMarkers"):
            for entry in page.get(group, []):
                found.setdefault(self._key(entry), []).append((entry["VersionId"], group == "DeleteMarkers"))
        if self.store == "seaweedfs":  # only its listing of objects shows a folder marker that has a content type
            for entry in self.witness.list_objects_v2(Prefix=prefix).get("Contents", []):
                if entry["Key"].endswith("/"):
                    found.setdefault(self._key(entry), [("null", False)])
        return found

    def _check_versions(self):
        listed = self._versions()
        for key in sorted({*listed, *self.model.history}):
            stored = listed.get(key) or (self._versions(key).get(key, []) if self.may_hide(key) else [])
            self._learn_marker(key, [id for id, is_marker in stored if is_marker])
            wanted = [(each.id, each.body is None) for each in self.model.history.get(key, [])]
            if sorted(stored) != sorted(wanted, key=str) and (stored or not self.may_hide(key)):
                raise Fault("stored versions", f"{brief(key)} has (id, is marker) {stored}, wanted {wanted}")

    def _learn_marker(self, key, marker_ids):
        latest = self.model.entry(key)
        if latest and latest.id is None:
            latest.id = min({*marker_ids} - {each.id for each in self.model.history[key]}, default=None)
        if latest and latest.is_optional and latest.id not in marker_ids:
            self.model.remove(key, latest.id)

    def _check_object(self, key, version, which):
        reply = self.witness.get_object(Key=key, **which)
        same("stored bytes", reply["Body"].read(), version.body)
        same("stored ETag, against the write's", reply.get("ETag", "").strip('"'), version.etag)
        same("stored version id", reply.get("VersionId") or "null", version.id)
        headers = {name: reply.get(name.title().replace("_", "")) for name in HEADERS}
        metadata = {name.lower(): _decoded(value) for name, value in reply["Metadata"].items()}
        metadata.pop("sts-write-id", None)
        version.check_headers("stored", headers, metadata)
        if version.storage_class:
            same("stored storage class", reply.get("StorageClass", "STANDARD"), version.storage_class)
        if version.encryption:
            same("stored encryption", reply.get("ServerSideEncryption"), ENCRYPTION[version.encryption])
        retention, legal_hold = self._locks(key, which, reply)
        same("stored retention", retention, version.retention)
        same("stored legal hold", legal_hold, version.legal_hold)
        if version.tags or reply.get("TagCount"):
            same("stored tags", self._tags(key, which), version.tags)

    def _locks(self, key, which, reply):
        mode, until, hold = (reply.get(f"ObjectLock{name}") for name in ("Mode", "RetainUntilDate", "LegalHoldStatus"))
        if self.store == "ceph" and self.model.has_lock:  # it leaves these headers out
            with contextlib.suppress(ClientError):
                found = self.witness.get_object_retention(Key=key, **which)["Retention"]
                mode, until = found.get("Mode"), found.get("RetainUntilDate")
            with contextlib.suppress(ClientError):
                hold = self.witness.get_object_legal_hold(Key=key, **which)["LegalHold"].get("Status")
        return Retention(mode.lower(), until) if mode else None, hold == "ON"

    def _tags(self, key, which):
        if self.store == "rclone":  # it has none, and would answer with the object's bytes
            return {}
        return {tag["Key"]: tag["Value"] for tag in self.witness.get_object_tagging(Key=key, **which)["TagSet"]}


def _decoded(value):
    return str(make_header(decode_header(value))) if value.startswith("=?") else value
