package text

import "net/url"

// RemoteURL returns a URL as it may be shown: without the user, the password, the query and the fragment, any of which
// can be a secret.
func RemoteURL(raw string) string {
	u, err := url.Parse(raw)
	if err != nil {
		return "(an invalid URL)"
	}
	if u.Opaque != "" {
		// Such as a data URL, which is its contents.
		return Line(u.Scheme) + ":…"
	}
	shown := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	return Clip(Line(shown.String()), 512)
}
