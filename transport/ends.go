package transport

import (
	"cmp"
	"net/http"

	"github.com/stitch/stitch/internal/ends"
)

// judges is embedded in RoundTripper, where package ends finds it.
type judges = ends.Source

func (t *RoundTripper) lendJudges() ends.Judges {
	catalog := t.config.catalog
	return ends.Judges{
		ForEvents: func(r *http.Request, h http.Header) ends.Judge {
			return catalog.ForEvents(cmp.Or(r, new(http.Request)), h)
		},
		ForAnswer: func(r *http.Request, h http.Header) ends.AnswerJudge {
			if a := catalog.ForAnswer(cmp.Or(r, new(http.Request)), h); a != nil {
				return a
			}
			return nil
		},
	}
}
