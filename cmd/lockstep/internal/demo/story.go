package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/progress"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// batches is how many turns a good change takes, however many nodes there are.
const batches = 3

// story is the demo's acts, and what one leaves for the next.
type story struct {
	Options
	*fleet
	goodTarget string
}

func (s *story) say(line string) { fmt.Fprintln(s.Out, text.Block(line)) }

func (s *story) heading(line string) {
	if s.Screen != nil && s.Screen.Color {
		line = ansi.Style{}.Bold().Styled(line)
	}
	fmt.Fprintln(s.Out, line)
}

func (s *story) batch() int { return (s.Nodes + batches - 1) / batches }

func (s *story) start(ctx context.Context) error {
	if err := s.startServer(ctx); err != nil {
		return err
	}
	if err := s.startNodes(ctx); err != nil {
		return err
	}
	if _, err := s.until(ctx, func(p *pb.Pool) bool { return int(p.GetUpdatedCount()) == s.Nodes }); err != nil {
		return err
	}
	s.say(fmt.Sprintf("A server and %s run in %s.", text.Count(s.Nodes, "sandbox node"), s.dir))
	s.say("The daemon is the real one; the machines, their packages and their reboots are make-believe.")
	return nil
}

func (s *story) service(ctx context.Context) error {
	s.say("$ cat " + serviceName + ".yaml\n" + serviceManifest)
	phases, err := s.rollOut(ctx, serviceManifest)
	if err != nil {
		return err
	}
	for _, name := range s.names {
		if len(phases[name]) == 0 || slices.Contains(phases[name], phase.Name(phase.Rebooting)) {
			return fmt.Errorf("%s went through %v, and should have updated with no reboot", name, phases[name])
		}
	}
	if err := s.expectLogged("install nginx", "check nginx -t"); err != nil {
		return err
	}
	s.say("\nEach node installed nginx, and checked the file with nginx -t. None rebooted.")
	return nil
}

func (s *story) goodChange(ctx context.Context) error {
	s.say(fmt.Sprintf("%s writes %s, and adds a kernel argument.", goodName, chronyPath))
	s.say(fmt.Sprintf("For that, nodes drain and reboot, %d at a time.\n", s.batch()))
	if _, err := s.rollOut(ctx, configManifest(goodName, chronyPath, goodContents)+kernelArgument); err != nil {
		return err
	}
	return s.showFile(s.names[0])
}

// rollOut takes every node to a good config, and prints and returns the phases that each went through.
func (s *story) rollOut(ctx context.Context, config string) (map[string][]string, error) {
	if err := s.apply(ctx, s.batch(), config); err != nil {
		return nil, err
	}
	p, err := s.wait(ctx)
	if err != nil {
		return nil, err
	}
	if int(p.GetUpdatedCount()) != s.Nodes {
		return nil, fmt.Errorf("the pool has %s, and should have all %d", show.Counts(p), s.Nodes)
	}
	s.goodTarget = p.GetTarget()
	return s.showPhases(ctx, p)
}

func (s *story) badChange(ctx context.Context) error {
	s.say(fmt.Sprintf("%s overrides it with %q.", badName, strings.TrimSpace(badContents)))
	s.say("A health hook on each node looks for a time source. One node goes first.\n")
	if err := s.apply(ctx, 1, configManifest(badName, chronyPath, badContents)); err != nil {
		return err
	}
	if _, err := s.wait(ctx); err == nil {
		return errors.New("the bad change rolled out, and should have halted the pool")
	} else if !errors.Is(err, client.ErrHalted) {
		return err
	}
	p, err := s.until(ctx, func(p *pb.Pool) bool { return p.GetUpdatingCount() == 0 })
	if err != nil {
		return err
	}
	tried, err := s.showPhases(ctx, p)
	if err != nil {
		return err
	}
	nodes := slices.Sorted(maps.Keys(tried))
	if len(nodes) != 1 || !p.GetHalted() || p.GetFailedCount() != 1 || p.GetUpdatedCount() != 0 {
		return fmt.Errorf("%s tried the bad change and the pool has %s; one should have, and halted it",
			text.Count(len(nodes), "node"), show.Counts(p))
	}
	if phases := tried[nodes[0]]; phases[len(phases)-1] != phase.Name(phase.RolledBack) {
		return fmt.Errorf("%s ended in %s, and should have rolled back", nodes[0], phases[len(phases)-1])
	}
	s.say("\n" + nodes[0] + " rolled back by itself. The pool halted, and no other node was touched.")
	if err := s.showFile(nodes[0]); err != nil {
		return err
	}
	s.showStatus(p)
	return nil
}

func (s *story) repair(ctx context.Context) error {
	s.say("$ lockstep delete config " + badName)
	if _, err := s.client.Admin().DeleteConfig(ctx, &pb.DeleteConfigRequest{Name: badName}); err != nil {
		return err
	}
	// The bad change went one node at a time, which would be slow for those who go on with --keep.
	if err := s.apply(ctx, s.batch()); err != nil {
		return err
	}
	p, err := s.client.WaitForRollout(ctx, pool, nil)
	if err != nil {
		return err
	}
	if p.GetTarget() != s.goodTarget || p.GetFailedCount() != 0 || int(p.GetUpdatedCount()) != s.Nodes {
		return fmt.Errorf("the pool has %s on %s, and should be clear on %s", show.Counts(p), p.GetTarget(), s.goodTarget)
	}
	if err := s.expectFile(goodContents); err != nil {
		return err
	}
	s.showStatus(p)
	s.say("\nThe pool is clear, and no one had to log in to a node.")
	return nil
}

func (s *story) apply(ctx context.Context, maxUnavailable int, configs ...string) error {
	documents := strings.Join(append(configs, poolManifest(maxUnavailable)), "---\n")
	_, err := s.client.Apply(ctx, &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "demo.yaml", Text: documents}}})
	return err
}

// wait shows the live view on a terminal. Elsewhere the summary of phases that follows is enough.
func (s *story) wait(ctx context.Context) (*pb.Pool, error) {
	opts := progress.Options{Pools: []string{pool}, Out: io.Discard, Screen: s.Screen}
	if s.Screen != nil {
		opts.Out = s.Out
		defer s.say("")
	}
	pools, err := progress.Wait(ctx, s.client, opts)
	return pools[0], err
}

// showPhases prints and returns the phases of the nodes that got a slot for the pool's target.
func (s *story) showPhases(ctx context.Context, p *pb.Pool) (map[string][]string, error) {
	events, err := s.client.Events(ctx, &pb.ListEventsRequest{Pool: pool})
	if err != nil {
		return nil, err
	}
	phases := map[string][]string{}
	for _, e := range events {
		if e.GetConfig() == p.GetTarget() {
			phases[e.GetNode()] = append(phases[e.GetNode()], phase.Name(e.GetPhase()))
		}
	}
	maps.DeleteFunc(phases, func(_ string, names []string) bool { return !slices.Contains(names, phase.Name(phase.Granted)) })
	nodes := slices.Sorted(maps.Keys(phases))
	const few = 3
	for _, name := range nodes[:min(few, len(nodes))] {
		s.say(name + ": " + strings.Join(phases[name], " > "))
	}
	if len(nodes) > few {
		s.say(fmt.Sprintf("and %d more", len(nodes)-few))
	}
	return phases, nil
}

// showFile prints one node's file, once it has seen that every node has the good contents.
func (s *story) showFile(name string) error {
	if err := s.expectFile(goodContents); err != nil {
		return err
	}
	s.say("\n$ cat " + name + chronyPath + "\n" + strings.TrimSpace(goodContents))
	return nil
}

func (s *story) showStatus(p *pb.Pool) {
	s.say("\n$ lockstep status")
	show.Status(s.Out, []*pb.Pool{p}, len(p.GetSlots()), time.Now())
}
