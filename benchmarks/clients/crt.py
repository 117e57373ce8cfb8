"""The AWS Common Runtime's S3 client, with its defaults. Its calls block."""

from awscrt import auth, http, io, s3

from ..rig.data import BUCKET, REGION


class Adapter:
    async def open(self, server, tasks, stack):
        self.host = server.host
        keys = auth.AwsCredentialsProvider.new_static(server.access_key, server.secret_key, server.session_token)
        tls = {"tls_mode": s3.S3RequestTlsMode.DISABLED}
        if server.ca_file:
            options = io.TlsContextOptions()
            options.override_default_trust_store_from_path(ca_filepath=server.ca_file)
            tls = {"tls_connection_options": io.ClientTlsContext(options).new_connection_options()}
        signing = s3.create_default_s3_signing_config(region=REGION, credential_provider=keys)
        self.client = s3.S3Client(region=REGION, signing_config=signing, **tls)

    def _transfer(self, kind, method, key, headers, **file):
        request = http.HttpRequest(method, f"/{BUCKET}/{key}", http.HttpHeaders([("Host", self.host), *headers]))
        self.client.make_request(type=kind, request=request, **file).finished_future.result()

    async def upload(self, key, path):
        length = ("Content-Length", str(path.stat().st_size))
        self._transfer(s3.S3RequestType.PUT_OBJECT, "PUT", key, [length], send_filepath=str(path))

    async def download(self, key, path):
        self._transfer(s3.S3RequestType.GET_OBJECT, "GET", key, [], recv_filepath=str(path))
