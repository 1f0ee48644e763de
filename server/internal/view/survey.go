package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// answerOf returns a node's answer to a survey, or the server's for a node that is not asked since it cannot be patched.
func answerOf(f *fleet.Fleet, survey string, n *fleet.Node) *record.Answer {
	answer, why := f.Answers[survey][n.GetName()], fleet.Unpatchable(n)
	switch {
	case answer != nil || why == "":
		return answer
	case f.Surveys[survey].GetPatches()[n.Pool].GetUndo() != "":
		return &record.Answer{Cost: pb.Cost_COST_UNCHANGED}
	}
	return &record.Answer{Obstacle: why}
}

// AwaitsAnswers says whether a node that is connected has yet to answer a survey.
func AwaitsAnswers(f *fleet.Fleet, survey string) bool {
	for pool := range f.Surveys[survey].GetPatches() {
		for _, n := range f.Members(pool) {
			if n.GetHeldBy() == "" && f.Connected(n) && answerOf(f, survey, n) == nil {
				return true
			}
		}
	}
	return false
}

// Survey returns the answers to a survey so far.
func (a Audience) Survey(f *fleet.Fleet, survey string) *pb.SurveyPoolsResponse {
	pools := slices.Collect(maps.Keys(f.Surveys[survey].GetPatches()))
	resp, groups := &pb.SurveyPoolsResponse{Updaters: Updaters(f, pools)}, map[string]*pb.SurveyGroup{}
	for _, n := range nodesOf(f, pools...) {
		switch answer := answerOf(f, survey, n); {
		case n.GetHeldBy() != "":
			resp.Held = append(resp.Held, n.GetName())
		case answer != nil:
			changes := f.Packages.Entries(answer.GetChanges())
			obstacle := answer.GetObstacle()
			if a != Editors && obstacle != "" {
				obstacle = cmp.Or(fleet.Unpatchable(n), editorsOnly)
			}
			key := fmt.Sprintf("%d %q %v", answer.GetCost(), obstacle, changes)
			if groups[key] == nil {
				groups[key] = &pb.SurveyGroup{Changes: pkglist.Changes(changes), Cost: answer.GetCost(), Obstacle: obstacle}
				resp.Groups = append(resp.Groups, groups[key])
			}
			groups[key].Nodes = append(groups[key].Nodes, n.GetName())
		case !f.Connected(n):
			resp.Offline = append(resp.Offline, n.GetName())
		default:
			resp.Unanswered = append(resp.Unanswered, n.GetName())
		}
	}
	slices.SortStableFunc(resp.GetGroups(), func(a, b *pb.SurveyGroup) int { return cmp.Compare(len(b.GetNodes()), len(a.GetNodes())) })
	return resp
}
