package ui

import (
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
)

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; worker-src 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
}

// harden refuses a site whose name has been pointed at loopback. Any port passes, as a forward may change it.
func harden(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		if _, ok := loopback((&url.URL{Host: r.Host}).Hostname()); !ok {
			http.Error(w, "this page is served only as localhost or a loopback address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// ownPage refuses calls from other origins, those on other ports of this machine included.
func ownPage(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if site := r.Header.Get("Sec-Fetch-Site"); r.Header.Get("Origin") != "http://"+r.Host || site != "" && site != "same-origin" {
			http.Error(w, "only the page itself may call this", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// bearing demands a secret in a header. A cookie would also go to every other port of this machine.
func bearing(secret string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+secret)) != 1 {
			http.Error(w, "open the whole address that the running `lockstep ui` printed; each run has a new one", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// admit gives the key for the secret. Anyone may have read that in the list of processes, so it is not enough by itself.
func (s *Server) admit(w http.ResponseWriter, r *http.Request) {
	who := unknown
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if remote, err := netip.ParseAddrPort(r.RemoteAddr); isTCP && err == nil {
		who = s.callerOf(local.AddrPort(), remote)
	}
	// A refusal spends the secret too, or a stranger could try until the kernel's tables, which change as they are read, miss them.
	spent := s.spent.Swap(true)
	if who == stranger {
		http.Error(w, "`lockstep ui` was started by another user of its machine; start it as the user who runs the browser or logs in by ssh",
			http.StatusForbidden)
		return
	}
	if spent && who != owner {
		http.Error(w, "this address has let a browser in already; start `lockstep ui` again for a new one", http.StatusForbidden)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprint(w, s.key)
}
