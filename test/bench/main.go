// Command bench measures the real binaries, and checks as it goes that they do their work. docs/reference/performance.md has
// the figures. It runs on Linux, and all its traffic stays on loopback.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// options are the flags of all benchmarks. Each takes those that it needs.
type options struct {
	nodes, configs, rollouts int
	servers, shrink          int
	only                     []string
	maxUnavailable           string
	idle                     time.Duration
	bin, profile             string
	json, template           bool
}

func main() {
	playHerd()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root().ExecuteContext(ctx)
	if stop(); err != nil {
		os.Exit(1)
	}
}

func root() *cobra.Command {
	fleet := func(flags *pflag.FlagSet, o *options) {
		flags.IntVar(&o.nodes, "nodes", 1000, "simulated nodes")
		flags.StringVar(&o.maxUnavailable, "max-unavailable", "10%", "the pool's limit: a number or a percentage")
	}
	profile := func(flags *pflag.FlagSet, o *options) {
		flags.StringVar(&o.profile, "profile", "", "write CPU and heap profiles to this `DIR`")
	}
	configs := func(count int) func(*pflag.FlagSet, *options) {
		return func(flags *pflag.FlagSet, o *options) {
			flags.IntVar(&o.configs, "configs", count, "configs, each of ten 1 KiB files")
		}
	}
	idle := func(d time.Duration) func(*pflag.FlagSet, *options) {
		return func(flags *pflag.FlagSet, o *options) {
			flags.DurationVar(&o.idle, "idle", d, "how long to watch with nothing to do")
		}
	}
	servers := func(flags *pflag.FlagSet, o *options) { flags.IntVar(&o.servers, "servers", 4, "servers") }
	sizes := func(flags *pflag.FlagSet, o *options) {
		var names []string
		for _, d := range dimensions {
			names = append(names, d.name)
		}
		flags.StringSliceVar(&o.only, "only", names, "what to have more of")
		flags.IntVar(&o.shrink, "shrink", 1, "divide each size by this")
	}
	rollouts := func(flags *pflag.FlagSet, o *options) { flags.IntVar(&o.rollouts, "rollouts", 200, "rollouts") }
	template := func(flags *pflag.FlagSet, o *options) {
		flags.BoolVar(&o.template, "template", false, "roll out a template with a value for each node, in place of a plain file")
	}
	cmd := &cobra.Command{Use: "bench", Short: "Measure Lockstep", SilenceUsage: true}
	cmd.AddCommand(
		benchmark("rollout", "Roll a reboot update out, and then watch the idle fleet", rollout, fleet, template, idle(30*time.Second), profile),
		benchmark("cluster", "Roll out over several servers and three etcd members, and again with the leader killed", clustered, fleet, servers, idle(30*time.Second), profile),
		benchmark("reconnect", "Restart the server under a fleet", reconnect, fleet, profile),
		benchmark("lists", "Time status and get nodes, and weigh the long lists of a fleet with full history", lists, fleet),
		benchmark("growth", "Follow etcd's size and the server's memory over many rollouts", growth, fleet, rollouts),
		benchmark("scaling", "Compare the CPU for some pools, configs, files, nodes or events with that for ten times as many", scaling, sizes, profile),
		benchmark("apply", "Change one config among many", smallApply, configs(1000)),
		benchmark("daemon", "Weigh the real daemon, in a sandbox", daemon, configs(20), idle(rescanTakes)),
	)
	return cmd
}

// benchmark makes the command for a function whose result is a struct of figures.
func benchmark[R any](name, short string, run func(context.Context, *bench) (R, error), flags ...func(*pflag.FlagSet, *options)) *cobra.Command {
	o := options{nodes: 1, configs: 1, rollouts: 1, shrink: 1}
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		b, err := newBench(cmd.Context(), o)
		if err != nil {
			return err
		}
		defer b.close()
		result, err := run(b.life, b)
		if cmd.Context().Err() != nil {
			return errors.New("interrupted")
		} else if err != nil {
			return b.explain(err)
		}
		if o.json {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
		}
		show(cmd.OutOrStdout(), reflect.ValueOf(result))
		return nil
	}}
	for _, add := range flags {
		add(cmd.Flags(), &o)
	}
	cmd.Flags().BoolVar(&o.json, "json", false, "print the figures as JSON")
	cmd.Flags().StringVar(&o.bin, "bin", "", "`DIR` with lockstep and lockstep-node (default: build them)")
	return cmd
}

func show(w io.Writer, figures reflect.Value) {
	for field, value := range figures.Fields() {
		if value.Kind() != reflect.Slice {
			fmt.Fprintf(w, "%-26s %+v\n", field.Tag.Get("json"), value)
			continue
		}
		for _, item := range value.Seq2() {
			fmt.Fprintf(w, "%-26s %+v\n", field.Tag.Get("json"), item)
		}
	}
}
