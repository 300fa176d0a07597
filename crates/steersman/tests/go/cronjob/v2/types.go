// Package v2 is the CronJob example's second version in Go, as input for controller-gen.
//
// +groupName=batch.reference.example.com
package v2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "example.com/steersman/cronjob/v1"
)

// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type CronJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec      `json:"spec"`
	Status v1.Status `json:"status,omitempty"`
}

type Spec struct {
	Schedule Schedule `json:"schedule"`
	v1.Runs  `json:",inline"`
}

type Schedule struct {
	Minute     *string `json:"minute,omitempty"`
	Hour       *string `json:"hour,omitempty"`
	DayOfMonth *string `json:"dayOfMonth,omitempty"`
	Month      *string `json:"month,omitempty"`
	DayOfWeek  *string `json:"dayOfWeek,omitempty"`
}
