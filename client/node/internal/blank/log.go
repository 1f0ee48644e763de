package blank

import (
	"context"
	"log/slog"
)

// Logger returns a logger that passes on no secret in a record's attributes. Its messages are the daemon's own words.
func (s *Secrets) Logger(log *slog.Logger) *slog.Logger { return slog.New(handler{log.Handler(), s}) }

type handler struct {
	slog.Handler
	secrets *Secrets
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	blanked := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	for a := range r.Attrs {
		spelt := a.Value.Resolve().String()
		if clean := h.secrets.In(spelt); clean != spelt {
			a.Value = slog.StringValue(clean)
		}
		blanked.AddAttrs(a)
	}
	return h.Handler.Handle(ctx, blanked)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.secrets}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.secrets}
}
