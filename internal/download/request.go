package download

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const maxRedirects = 10

var redirects = []int{
	http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect,
	http.StatusPermanentRedirect,
}

// get returns the response that has the contents. It follows redirects itself, since an http.Client would pass on the
// headers, name the query in a Referer, and quote URLs in its errors.
func get(ctx context.Context, remote *pb.Remote, authorities []string) (*http.Response, error) {
	at, err := url.Parse(remote.GetUrl())
	if err != nil || !web(at) {
		return nil, errors.New("only http and https URLs can be downloaded")
	}
	transport, err := newTransport(authorities)
	if err != nil {
		return nil, err
	}
	headers := remote.GetHeaders()
	for range maxRedirects + 1 {
		response, err := transport.RoundTrip(newRequest(ctx, at, headers))
		if err != nil {
			return nil, discreet(err, at)
		}
		status := response.StatusCode
		if status == http.StatusOK || status == http.StatusNoContent {
			return response, nil
		}
		_ = response.Body.Close()
		location := response.Header.Get("Location")
		if !slices.Contains(redirects, status) || location == "" {
			return nil, errors.New(strings.TrimSpace(fmt.Sprintf("the web server answered %d %s", status, http.StatusText(status))))
		}
		next, err := at.Parse(location)
		switch {
		case err != nil || !web(next):
			return nil, errors.New("the web server redirects to something that is not an http or https URL")
		case at.Scheme == "https" && next.Scheme == "http" && remote.GetHash() == "":
			return nil, errors.New("the web server redirects from https to http, which is safe only for contents with a hash")
		}
		at, headers = next, nil
	}
	return nil, fmt.Errorf("the web server redirects more than %d times", maxRedirects)
}

func web(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }

func newTransport(authorities []string) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(authorities) > 0 {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		for i, authority := range authorities {
			if !config.RootCAs.AppendCertsFromPEM([]byte(authority)) {
				return nil, fmt.Errorf("certificate authority %d holds no certificate in PEM", i+1)
			}
		}
	}
	return &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		TLSClientConfig: config,
		// The hash is of the bytes that the URL names, whatever Content-Encoding calls them.
		DisableCompression:     true,
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 1 << 20,
	}, nil
}

func newRequest(ctx context.Context, at *url.URL, headers []*pb.Header) *http.Request {
	request := &http.Request{Method: http.MethodGet, URL: at, Header: http.Header{}}
	for _, header := range headers {
		request.Header.Add(header.GetName(), header.GetValue())
	}
	request.Host = request.Header.Get("Host")
	for name, value := range map[string]string{"User-Agent": "lockstep", "Accept": "*/*", "Accept-Encoding": "identity"} {
		if request.Header.Get(name) == "" {
			request.Header.Set(name, value)
		}
	}
	if at.User != nil && request.Header.Get("Authorization") == "" {
		password, _ := at.User.Password()
		request.SetBasicAuth(at.User.Username(), password)
	}
	return request.WithContext(ctx)
}

// discreet makes an error of the transport fit to show. It may quote a peer that does not speak HTTP, and that peer may
// echo the request.
func discreet(err error, at *url.URL) error {
	message := err.Error()
	if strings.Contains(message, "malformed") {
		return errors.New("the answer is not valid HTTP")
	}
	if at.RawQuery != "" {
		message = strings.ReplaceAll(message, "?"+at.RawQuery, "")
	}
	if message = text.Clip(text.Line(message), 512); message != err.Error() {
		return errors.New(message)
	}
	return err
}
