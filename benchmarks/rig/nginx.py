"""nginx with fixed replies, so that the client is the bottleneck."""

import os
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template

from sts_sdk.testing._host.install import find_program
from sts_sdk.testing._host.net import HOST, Port, wait_until_listening
from sts_sdk.testing._host.tls import Authority

from . import data

_KEYS = {
    "access_key": "Y4RJU1RNFGK48LGO9I2S",
    "secret_key": "sYLRKS1Z7hSjluf6gEbb9066hnx315wHTiACPAjg",
    "session_token": (data.id_token(0) * 2)[: data.TOKEN_BYTES],
}


class _Config(Template):
    delimiter = "@"


def start(workspace, minio):
    """Run nginx on the last core. Returns how to reach it with and without TLS, and as a strict proxy for `minio`."""
    folder = workspace.folder
    authority = Authority(folder / "certs")
    _write_replies(folder / "replies")
    *others, last = sorted(os.sched_getaffinity(0))
    with closing(Port()) as plain, closing(Port()) as tls, closing(Port()) as strict:
        config = _Config(Path(__file__).with_name("nginx.conf").read_text()).substitute(
            plain=plain.number,
            tls=tls.number,
            strict=strict.number,
            minio=minio["direct_host"],
            exchange=_exchange(),
            md5=data.SMALL_MD5,
            crc32=data.crc32_header([data.SMALL]),
            small_bytes=len(data.SMALL),
            token_bytes=data.TOKEN_BYTES,
        )
        (folder / "nginx.conf").write_text(config)
        command = [find_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        server = workspace.spawn(command, {}, folder / "nginx.log")
        os.sched_setaffinity(server.pid, [last])
        if not wait_until_listening(server, plain.number):
            raise SystemExit(f"nginx did not start:\n{(folder / 'nginx.log').read_text()}")
    common = {**_KEYS, "token": data.id_token(0), "role_arn": "arn:minio:iam:::role/bench", "cores": others or [last]}
    return {
        "nginx": {**common, "url": f"http://{HOST}:{plain.number}"},
        "strict": {**minio, "url": f"http://{HOST}:{strict.number}"},
        "nginx-tls": {**common, "url": f"https://{HOST}:{tls.number}", "ca_file": str(authority.ca_file)},
    }


def _exchange():
    """In the form that AWS documents: indented, with more fields than MinIO's and in another order."""
    return f"""<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
  <AssumeRoleWithWebIdentityResult>
    <SubjectFromWebIdentityToken>7c9e6679-7425-40de-944b-e07fc1f90ae7</SubjectFromWebIdentityToken>
    <Audience>photos-app</Audience>
    <AssumedRoleUser>
      <Arn>arn:aws:sts::123456789012:assumed-role/bench/sts-sdk</Arn>
      <AssumedRoleId>AROA0000000000EXAMPLE:sts-sdk</AssumedRoleId>
    </AssumedRoleUser>
    <Credentials>
      <SessionToken>{_KEYS["session_token"]}</SessionToken>
      <SecretAccessKey>{_KEYS["secret_key"]}</SecretAccessKey>
      <Expiration>{datetime.now(UTC) + timedelta(hours=12):%Y-%m-%dT%H:%M:%SZ}</Expiration>
      <AccessKeyId>{_KEYS["access_key"]}</AccessKeyId>
    </Credentials>
    <Provider>login.example.com</Provider>
  </AssumeRoleWithWebIdentityResult>
  <ResponseMetadata>
    <RequestId>18867251EDFA0000</RequestId>
  </ResponseMetadata>
</AssumeRoleWithWebIdentityResponse>"""


def _write_replies(folder):
    """One long listing. The bucket `from-page-N` starts at page N, which gives a listing of any length."""
    (folder / "pages").mkdir(parents=True)
    (folder / "object.jpg").write_bytes(data.SMALL)
    entries = "".join(
        f"<Contents><Key>{key}</Key><LastModified>{moment.isoformat(timespec='milliseconds')[:-6]}Z</LastModified>"
        f"<ETag>&#34;{etag}&#34;</ETag><Size>{size}</Size><StorageClass>STANDARD</StorageClass></Contents>"
        for key, size, moment, etag in (data.listed(0, index) for index in range(data.PAGE_KEYS))
    )
    for page in range(data.PAGES):
        more = page + 1 < data.PAGES
        (folder / "pages" / str(page)).write_text(
            '<?xml version="1.0" encoding="UTF-8"?>\n'
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<Name>{data.BUCKET}</Name><Prefix></Prefix>"
            + (f"<NextContinuationToken>page{page + 1}</NextContinuationToken>" if more else "")
            + f"<KeyCount>{data.PAGE_KEYS}</KeyCount><MaxKeys>{data.PAGE_KEYS}</MaxKeys>"
            f"<IsTruncated>{str(more).lower()}</IsTruncated>{entries.replace('album-0000', f'album-{page:04}')}"
            "<EncodingType>url</EncodingType></ListBucketResult>"
        )
