package state

import (
	"context"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// PutSurvey begins a survey.
func (tx *Tx) PutSurvey(id string, survey *record.Survey) {
	tx.Require(store.Condition{Key: surveyPrefix + id})
	tx.put(surveyPrefix+id, survey)
}

// PutAnswer writes a node's answer to a survey, unless that has ended.
func (tx *Tx) PutAnswer(survey, node string, answer *record.Answer) {
	tx.requireUnchanged(surveyPrefix + survey)
	tx.put(answerKey(survey, node), answer)
}

// EndSurvey deletes a survey, and then its answers.
func (s *State) EndSurvey(ctx context.Context, id string) error {
	if err := s.drop(ctx, []string{surveyPrefix + id}); err != nil {
		return err
	}
	var keys []string
	s.Peek(func(f *fleet.Fleet) {
		for node := range f.Answers[id] {
			keys = append(keys, answerKey(id, node))
		}
	})
	return s.drop(ctx, keys)
}

// expireSurveys ends the surveys that their servers could not end.
func (s *State) expireSurveys(ctx context.Context, now time.Time) error {
	over := map[string]bool{}
	s.Peek(func(f *fleet.Fleet) {
		for id, survey := range f.Surveys {
			// The time is another server's, whose clock may differ.
			over[id] = !f.Asking(id) || now.Sub(survey.GetEndTime().AsTime()) > time.Hour
		}
		for id := range f.Answers {
			over[id] = over[id] || f.Surveys[id] == nil
		}
	})
	for id, ended := range over {
		if !ended {
			continue
		}
		if err := s.EndSurvey(ctx, id); err != nil {
			return err
		}
	}
	return nil
}
