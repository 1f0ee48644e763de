// Package ignition serves a new machine its pool's config, with what it needs to join. It writes nothing to the store but
// the audit trail, and logs nothing that a request held but a token's id.
package ignition

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	// builders is how many configs are put together at once. Each holds all of its contents in memory, several times over.
	builders = 4
	// storeTimeout ends a request that waits for a lost etcd. Ignition asks again.
	storeTimeout = time.Minute
)

// Endpoint is one server's service for first boot.
type Endpoint struct {
	State *state.State
	Joins *identity.Joins
	Store *store.Store
	Log   *slog.Logger
	// Address is the HOST:PORT under which machines reach the endpoint, and Servers are those that they join.
	Address string
	Servers []string
	// Daemon is nil if there is none to hand out.
	Daemon *Binary

	building chan struct{}
}

// refusal is an answer other than 200. Ignition asks again after a 5xx, and fails the boot after any other.
type refusal struct {
	code int
	why  string
}

func (r refusal) Error() string { return r.why }

// request is one that came with a valid token.
type request struct {
	*http.Request
	secret string
	token  *pb.Token
}

// URL is where a machine gets its config.
func (e *Endpoint) URL() string { return "https://" + e.Address + "/config" }

// Handler returns the endpoint's routes.
func (e *Endpoint) Handler() http.Handler {
	e.building = make(chan struct{}, builders)
	mux := http.NewServeMux()
	mux.Handle("GET /config", e.guard(e.serveConfig))
	mux.Handle("GET /config/{pool}", e.guard(e.serveConfig))
	mux.Handle("GET /lockstep-node/{digest}", e.guard(e.serveDaemon))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return mux
}

// guard lets through the holder of a token. It logs each refusal, because Ignition shows only the status.
func (e *Endpoint) guard(serve func(http.ResponseWriter, request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
		defer cancel()
		w.Header().Set("Cache-Control", "no-store")
		req, err := e.authenticate(r.WithContext(ctx))
		if err == nil {
			err = serve(w, req)
		}
		if err == nil {
			return
		}
		e.Log.Warn("refused a first boot", "from", r.RemoteAddr, "token", req.token.GetId(), "reason", err)
		refused, ok := errors.AsType[refusal](err)
		if !ok {
			refused = refusal{http.StatusServiceUnavailable, "the server cannot use its store just now; try again"}
		}
		if refused.code == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Bearer realm="lockstep"`)
		}
		http.Error(w, refused.why, refused.code)
	}
}

// authenticate takes a token from the header alone, since URLs end up in logs, Ignition's own among them.
func (e *Endpoint) authenticate(r *http.Request) (request, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return request{}, refusal{http.StatusUnauthorized, `this needs a join token, in the header "Authorization: Bearer TOKEN"`}
	}
	token, err := e.Joins.Bearer(r.Context(), r.RemoteAddr, secret)
	if code := status.Code(err); code == codes.Unauthenticated {
		err = refusal{http.StatusUnauthorized, status.Convert(err).Message()}
	} else if code == codes.ResourceExhausted {
		// Ignition tries again only after a status from 500 up.
		err = refusal{http.StatusServiceUnavailable, status.Convert(err).Message()}
	} else if err == nil && !token.GetIgnition() {
		err = refusal{http.StatusForbidden, "this token is only for joining; make one with `lockstep token create --ignition`"}
	}
	return request{r, strings.TrimSpace(secret), token}, err
}

func (e *Endpoint) serveConfig(w http.ResponseWriter, r request) error {
	ref, err := e.choose(r)
	if err != nil {
		return err
	}
	v, err := negotiate(r.Header.Values("Accept"))
	if err != nil {
		return err
	}
	body, err := e.build(r, ref, v)
	if err != nil {
		return err
	}
	// The record comes first, so that no config leaves without one.
	err = e.State.Update(r.Context(), func(_ *fleet.Fleet, tx *state.Tx) error {
		tx.AuditJoin("token "+r.token.GetId(), "fetch "+ref.GetName()+" for first boot, from "+r.RemoteAddr)
		return nil
	})
	if err != nil {
		return err
	}
	e.Log.Info("served a first boot", "from", r.RemoteAddr, "token", r.token.GetId(), "config", ref.GetName(), "version", v.String())
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // The client sees that it is cut short.
	return nil
}

// choose goes by the token's labels. A pool in the path, as MCO's URLs have it, is only checked against them.
func (e *Endpoint) choose(r request) (ref *pb.RenderedRef, err error) {
	err = e.State.Read(r.Context(), func(f *fleet.Fleet) error {
		pool, _ := f.Head.PoolOf(r.token.GetLabels())
		if pool == "" {
			return refusal{http.StatusConflict, "the token's labels match no pool, or two custom ones; change the pools, or make another token"}
		}
		if named := r.PathValue("pool"); named != "" && named != pool {
			return refusal{http.StatusForbidden, "this token is only for the pool " + pool}
		}
		var why string
		_, decision := f.Decide(pool, time.Now())
		if ref, why = f.FirstBoot(pool, decision); ref == nil {
			return refusal{http.StatusServiceUnavailable, "there is no config for new machines of " + pool + " yet: " + why}
		}
		return nil
	})
	return ref, err
}

func (e *Endpoint) build(r request, ref *pb.RenderedRef, v version) ([]byte, error) {
	ctx := r.Context()
	select {
	case e.building <- struct{}{}:
		defer func() { <-e.building }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	spec := &pb.MachineSpec{}
	if err := e.State.Load(ctx, ref.GetSpec().GetDigest(), spec); err != nil {
		return nil, err
	}
	load, err := e.leaveOutRevoked(ctx, spec)
	if err != nil {
		return nil, err
	}
	j := joining{endpoint: e, secret: r.secret, name: r.token.GetReplace(), preinstalled: r.URL.Query().Has(preinstalledKey)}
	j.cas = e.State.Authorities().Bundle.Encode()
	return document(ref.GetName(), spec, v, j, load)
}

func (e *Endpoint) serveDaemon(w http.ResponseWriter, r request) error {
	if e.Daemon == nil || r.PathValue("digest") != e.Daemon.digest {
		return refusal{http.StatusNotFound, "this server does not have that lockstep-node; fetch the config again"}
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r.Request, "", time.Time{}, bytes.NewReader(e.Daemon.data))
	return nil
}
