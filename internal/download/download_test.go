package download

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func gzipped(t *testing.T, text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := io.WriteString(w, text)
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func site(t *testing.T) http.Handler {
	mux, packed, bomb, nothing := http.NewServeMux(), gzipped(t, "hello"), gzipped(t, strings.Repeat("0", 1<<20)), gzipped(t, "")
	for path, body := range map[string][]byte{"/plain": []byte("hello"), "/gzip": packed, "/bomb": bomb, "/short": packed[:len(packed)-3]} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
	}
	mux.HandleFunc("/encoded", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(packed)
	})
	mux.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(nothing)
		}
	})
	mux.HandleFunc("/stall", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "he")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		fmt.Fprintf(w, "%s|%s|%s", r.Header.Get("X-Key"), password, r.Referer())
	})
	mux.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.FormValue("to"))
		w.WriteHeader(http.StatusFound)
	})
	mux.Handle("/loop", http.RedirectHandler("/loop?secret", http.StatusFound))
	return mux
}

func TestTo(t *testing.T) {
	server := httptest.NewServer(site(t))
	defer server.Close()
	base := strings.Replace(server.URL, "//", "//user:secret@", 1)
	short, long := fmt.Sprintf("sha256-%x", sha256.Sum256([]byte("hello"))), fmt.Sprintf("sha512-%x", sha512.Sum512([]byte("hello")))
	for _, c := range []struct {
		path, hash string
		gzip       bool
		want, says string
		is         error
	}{
		{path: "/plain", want: "hello"},
		{path: "/plain", hash: short, want: "hello"},
		{path: "/gzip", hash: long, gzip: true, want: "hello"},
		{path: "/encoded", want: string(gzipped(t, "hello"))},
		{path: "/echo", want: "key|secret|"},
		{path: "/redirect?to=" + server.URL + "/echo", want: "||"},
		{path: "/gzip?secret", hash: short, is: ErrHash},
		{path: "/gzip", hash: long, is: ErrHash},
		{path: "/bomb", is: ErrTooLarge},
		{path: "/bomb", gzip: true, is: ErrTooLarge},
		{path: "/endless", is: ErrTooLarge},
		{path: "/endless", gzip: true, is: ErrTooLarge},
		{path: "/plain", gzip: true, says: "not compressed with gzip"},
		{path: "/short", gzip: true, says: "cut short"},
		{path: "/plain", hash: "md5-00", says: "must start with"},
		{path: "/missing?secret", says: server.URL + "/missing: the web server answered 404 Not Found"},
		{path: "/loop", says: "more than 10 times"},
		{path: "/redirect?to=ftp://secret", says: "not an http or https URL"},
		{path: "/%zz?secret", says: "only http and https"},
	} {
		var got strings.Builder
		remote := &pb.Remote{Url: base + c.path, Hash: c.hash, Gzip: c.gzip, Headers: []*pb.Header{{Name: "X-Key", Value: "key"}}}
		hash, err := To(t.Context(), &got, remote, nil, 100)
		switch {
		case c.want != "":
			if err != nil || got.String() != c.want || hash != fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(c.want))) {
				t.Errorf("%s: got %q, %s, %v", c.path, &got, hash, err)
			}
		case err == nil, c.is != nil && !errors.Is(err, c.is), !strings.Contains(err.Error(), c.says),
			strings.Contains(err.Error(), "secret"), got.Len() > 100:
			t.Errorf("%s: got %d bytes and %v", c.path, got.Len(), err)
		}
	}
}

func TestAStalledDownloadEnds(t *testing.T) {
	server := httptest.NewServer(site(t))
	defer server.Close()
	remote := &pb.Remote{Url: server.URL + "/stall"}
	if _, err := fetch(t.Context(), io.Discard, remote, nil, 100, 50*time.Millisecond); !strings.Contains(fmt.Sprint(err), "sent nothing") {
		t.Errorf("by itself: %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := To(ctx, io.Discard, remote, nil, 100); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with its context: %v", err)
	}
}

func TestTLS(t *testing.T) {
	plain, server := httptest.NewServer(site(t)), httptest.NewUnstartedServer(site(t))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer plain.Close()
	defer server.Close()
	trusted := []string{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))}
	downgrade := "/redirect?to=" + plain.URL + "/plain"
	for _, c := range []struct {
		path, hash  string
		authorities []string
		says        string
	}{
		{"/plain", "", trusted, "<nil>"},
		{"/plain", "", nil, "unknown authority"},
		{"/plain", "", []string{"text"}, "no certificate"},
		{downgrade, "", trusted, "from https to http"},
		{downgrade, fmt.Sprintf("sha256-%x", sha256.Sum256([]byte("hello"))), trusted, "<nil>"},
	} {
		_, err := To(t.Context(), io.Discard, &pb.Remote{Url: server.URL + c.path, Hash: c.hash}, c.authorities, 100)
		if !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s: got %v, want %s", c.path, err, c.says)
		}
	}
}
