"""A file's content type by its name. The table is fixed, since `mimetypes` differs between machines and Pythons."""

import os

_OFFICE, _OPEN = "vnd.openxmlformats-officedocument", "vnd.oasis.opendocument"
# `css` is the subtype of the extension of that name, and `html:htm,html` that of those two.
_SUBTYPES = {
    "text": """css csv html:htm,html javascript:cjs,js,mjs markdown:markdown,md plain:bat,c,h,log,srt,text,txt vtt xml
        calendar:ics tab-separated-values:tsv vcard:vcf x-python:py""",
    "image": """apng avif bmp gif heic heif jpeg:jfif,jpe,jpeg,jpg jp2 jxl png svg+xml:svg,svgz tiff:tif,tiff webp
        vnd.adobe.photoshop:psd vnd.microsoft.icon:ico x-adobe-dng:dng""",
    "audio": """aac amr flac midi:mid,midi mp4:m4a,m4b mpeg:mp2,mp3 ogg:oga,ogg,opus wav webm:weba
        x-aiff:aif,aifc,aiff x-caf:caf""",
    "video": """3gpp:3gp,3gpp 3gpp2:3g2 iso.segment:m4s mp2t:m2ts,ts mp4:m4v,mp4 mpeg:mpeg,mpg ogg:ogv quicktime:mov,qt
        webm x-flv:flv x-matroska:mkv x-ms-wmv:wmv x-msvideo:avi""",
    "font": "collection:ttc otf ttf woff woff2",
    "model": "gltf+json:gltf gltf-binary:glb stl vnd.usdz+zip:usdz",
    "message": "rfc822:eml,mht,mhtml",
    "application": f"""atom+xml:atom dash+xml:mpd epub+zip:epub geo+json:geojson gpx+xml:gpx gzip:gz,tgz json:json,map
        java-archive:jar ld+json:jsonld manifest+json:webmanifest msword:doc,dot pdf postscript:ai,eps,ps rss+xml:rss
        rtf sql toml wasm x-7z-compressed:7z x-hdf5:h5 x-ndjson:jsonl,ndjson x-netcdf:nc x-sh:sh x-tar:tar x-tex:tex
        xhtml+xml:xhtml xml:rdf,wsdl,xsd,xsl yaml:yaml,yml zip vnd.android.package-archive:apk vnd.rar:rar
        vnd.apache.parquet:parquet vnd.apple.mpegurl:m3u,m3u8 vnd.ms-excel:xls vnd.ms-fontobject:eot
        vnd.ms-powerpoint:pps,ppt {_OFFICE}.wordprocessingml.document:docx {_OFFICE}.spreadsheetml.sheet:xlsx
        {_OFFICE}.presentationml.presentation:pptx {_OPEN}.text:odt {_OPEN}.spreadsheet:ods {_OPEN}.presentation:odp""",
}
_TYPES = {
    extension: f"{kind}/{entry.partition(':')[0]}"
    for kind, entries in _SUBTYPES.items()
    for entry in entries.split()
    for extension in entry.rpartition(":")[2].split(",")
}


def guess_type(path: str | os.PathLike[str], content_encoding: str | None) -> str:
    """The type of the file. With a `content_encoding`, `a.css.gz` is a style sheet, and without it a gzip file."""
    stem, dot, extension = os.path.basename(path).lower().rpartition(".")
    if content_encoding and extension in ("gz", "br", "bz2", "xz", "zst", "z"):
        stem, dot, extension = stem.rpartition(".")
    elif extension in ("svgz", "tgz"):
        extension = extension.replace("tgz", "tar") if content_encoding else "gz"
    return _TYPES.get(dot and extension, "application/octet-stream")
